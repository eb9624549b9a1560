add_sources(reduce.c)
