//! The kernels that every GPU backend compiles, as text. `dialect.h` describes their language.

macro_rules! files {
    ($($name:ident = $file:literal,)+) => {$(
        #[doc = concat!("`", $file, "`")]
        pub const $name: &str = include_str!($file);
    )+};
}

files! {
    CHAIN_H = "chain.h",
    CONVOLUTION_H = "convolution.h",
    DIALECT_H = "dialect.h",
    ELEMENT_H = "element.h",
    FMA_TILE_H = "fma_tile.h",
    INDEX_H = "index.h",
    LINKS_H = "links.h",
    POOL_H = "pool.h",
    SCAN_H = "scan.h",
    SECTORS_H = "sectors.h",
    SITE_H = "site.h",
    SURROUNDINGS_H = "surroundings.h",
    WEIGHT_GRADIENT_H = "weight_gradient.h",
    WINDOW_H = "window.h",
    WORKERS_H = "workers.h",
    APPLY = "apply.c",
    BATCH_NORM = "batch_norm.c",
    CELLS = "cells.c",
    DENSE = "dense.c",
    DEPTHWISE = "depthwise.c",
    DEPTHWISE_GRADIENT = "depthwise_gradient.c",
    DIRECT = "direct.c",
    DIRECT_GRADIENT = "direct_gradient.c",
    DUPLICATES = "duplicates.c",
    GATHER_SCATTER = "gather_scatter.c",
    GLOBAL_POOL = "global_pool.c",
    IMPLICIT_GEMM_FMA = "implicit_gemm_fma.c",
    INDEX = "index.c",
    LINKS = "links.c",
    MAP = "map.c",
    PAIR_GEMM_FMA = "pair_gemm_fma.c",
    PAIRS = "pairs.c",
    PASTE = "paste.c",
    POOL = "pool.c",
    RADIX_SORT = "radix_sort.c",
    REACH = "reach.c",
    ROWS = "rows.c",
    SAMPLE_SORT = "sample_sort.c",
    SCAN = "scan.c",
    SUM_PARTIALS = "sum_partials.c",
    VOXELIZE = "voxelize.c",
}
