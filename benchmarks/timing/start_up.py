"""What a notebook's set-up cell costs, step by step, from the start of the interpreter."""

from importlib import import_module

from timing.clock import MODEL, PROMPTS, Job, Row, now, once, row, serve


def start_up(job: Job) -> list[Row]:
    start = now()._replace(cpu=0.0)
    import circuitbook as cb

    model = cb.load_model(MODEL, device="cpu")
    rows = [row("load_model", "start-up: imports and load_model", now().since(start))]
    rows.append(row("load_task", "start-up: load_task", once(lambda: cb.load_task(PROMPTS, model))))
    page = once(lambda: (import_module("circuitbook.publishing"), cb.views.style()))
    rows.append(row("page", "start-up: figures and tables", page))
    return [*rows, row("bridge", "first use of model.bridge", once(lambda: model.bridge))]


if __name__ == "__main__":
    serve({"start_up": start_up})
