exports_files(["docs/clients.md"])
