add_sources(column/column.c column/totals.c head/head.c heap.c tensor/tensor.c)
add_tier_sources(all column/kernels.c)
