exports_files(["search.cc"])
