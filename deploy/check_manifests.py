"""Checks rendered manifests against their schemas, and against what a worker needs of Kubernetes.

Usage: check_manifests.py MANIFESTS CRD_FOLDER RULES_OUT. deploy/validate.sh runs it.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate
import yaml

KUBERNETES_VERSION = "1.34"
EXIT_SECONDS_AFTER_DRAIN = 8

Document = dict[str, Any]


def closed(schema: Document) -> Document:
    """Forbid unknown fields, as the API server does under strict validation."""
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    for child in (*schema.get("properties", {}).values(), schema.get("items")):
        if child:
            closed(child)
    return schema


def custom_schemas(folder: Path) -> dict[tuple[str, str], Document]:
    schemas = {}
    for path in folder.glob("*.yaml"):
        spec = yaml.safe_load(path.read_text())["spec"]
        for version in spec["versions"]:
            key = f"{spec['group']}/{version['name']}", spec["names"]["kind"]
            schemas[key] = closed(version["schema"]["openAPIV3Schema"])
    return schemas


def schema_problems(documents: list[Document], crds: Path) -> Iterator[str]:
    schemas = custom_schemas(crds)
    for document in documents:
        name = f"{document['kind']}/{document['metadata']['name']}"
        try:
            if schema := schemas.get((document["apiVersion"], document["kind"])):
                jsonschema.Draft4Validator(schema).validate(document)
            else:
                kubernetes_validate.validate(document, KUBERNETES_VERSION, strict=True)
        except (jsonschema.ValidationError, kubernetes_validate.ValidationError) as error:
            yield f"{name}: {'.'.join(map(str, error.path))}: {error.message}"
        except kubernetes_validate.SchemaNotFoundError:
            yield f"{name}: no schema for this kind in {document['apiVersion']}"


def worker_problems(documents: list[Document]) -> Iterator[str]:
    (settings,) = (document["data"] for document in documents if document["kind"] == "ConfigMap")
    exit_seconds = float(settings.get("ONCEWARD_DRAIN_SECONDS", 20)) + EXIT_SECONDS_AFTER_DRAIN
    for document in documents:
        name = f"{document['kind']}/{document['metadata']['name']}"
        if document["kind"] == "Deployment":
            grace = document["spec"]["template"]["spec"].get("terminationGracePeriodSeconds", 30)
            if grace <= exit_seconds:
                yield f"{name}: killed after {grace} s, but may need {exit_seconds:g} s to exit"
        elif document["kind"] == "ScaledObject":
            spec = document["spec"]
            if spec.get("minReplicaCount", 0) < 1 or spec.get("idleReplicaCount") == 0:
                yield f"{name}: scales to zero, where owed work would never run"


def main(manifests: Path, crds: Path, rules_out: Path) -> None:
    documents = list(yaml.safe_load_all(manifests.read_text()))
    if problems := list(schema_problems(documents, crds)) or list(worker_problems(documents)):
        sys.exit("\n".join(problems))
    # promtool reads Prometheus's own format, which is the spec of a PrometheusRule.
    rules = [document["spec"] for document in documents if document["kind"] == "PrometheusRule"]
    rules_out.write_text(yaml.safe_dump({"groups": [group for spec in rules for group in spec["groups"]]}))
    print(f"{len(documents)} resources are valid")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
