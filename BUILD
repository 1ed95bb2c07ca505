exports_files([
    "docs/api.md",
    "docs/clients.md",
])
