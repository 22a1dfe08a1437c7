# A template: a function that defines a job. tickers.borg loads it.
def ticker(name, every = 5, **fields):
    service(
        name = name,
        command = 'while true; do echo "$BORG_JOB/$BORG_TASK_INDEX: $(date)"; sleep "$EVERY"; done',
        env = {"EVERY": every},
        ram = "16MiB",
        **fields
    )
