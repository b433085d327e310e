target_sources(daemon PRIVATE budget.c cache.c seek_index.c shelf.c store.c)
