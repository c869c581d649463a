from tests.roles.worker.conftest import scene, workers

__all__ = ["scene", "workers"]
