from jobmem_analysis.readers.logs import read_log


def read(folder, content, **options):
    path = folder / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log(path, **options)


def notes(run):
    return " ".join(run.tasks[0].tracks[0].notes)
