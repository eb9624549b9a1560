add_sources(scan.c)
