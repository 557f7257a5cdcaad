"""Each module here is a backend: `some_name.py` defines `BACKEND` for `backend: some-name`."""
