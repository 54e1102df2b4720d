import ctypes


def return_free_memory() -> None:
    """glibc keeps what a large rebuild has freed: hundreds of megabytes at a million items."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
