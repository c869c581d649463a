"""Quix Streams, exactly-once: state in RocksDB, made durable by a changelog in the answers' transaction."""

from quixstreams import Application, State

from benchmarks.peers import job


def apply(command: dict, state: State) -> dict:
    # State is scoped to the record's key, which is the session.
    command_id = command["command_id"]
    result = state.get(command_id)
    duplicate = result is not None
    if not duplicate:
        result = state.get("counter", 0) + 1
        state.set("counter", result)
        state.set(command_id, result)
    return job.answer(command["session_id"], command_id, result, duplicate)


def main() -> None:
    app = Application(
        job.BOOTSTRAP,
        consumer_group=job.GROUP,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        # The default of 5 s would leave most of a short run's checkpoints after its last answer, untimed.
        commit_interval=1.0,
        state_dir=job.FOLDER,
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 50},
    )
    app.dataframe(app.topic(job.COMMANDS)).apply(apply, stateful=True).to_topic(app.topic(job.ANSWERS))
    app.run()


if __name__ == "__main__":
    main()
