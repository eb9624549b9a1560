add_sources(bind.c column/column.c column/totals.c head/head.c head/heap.c tensor/tensor.c)
add_tier_sources(all column/kernels.c)
