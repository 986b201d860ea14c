//! The shared kernel files, each with the headers that it needs.

use sparsefold_kernels_common as text;

use crate::Source;

macro_rules! sources {
    ($($file:ident $name:literal: [$($header:ident),*],)+) => {
        $(pub(crate) static $file: Source = Source { name: $name, parts: &[$(text::$header,)* text::$file] };)+
    };
}

sources! {
    APPLY "apply": [ELEMENT_H, CHAIN_H],
    BATCH_NORM "batch_norm": [ELEMENT_H],
    CELLS "cells": [SCAN_H, SITE_H],
    DENSE "dense": [ELEMENT_H, SITE_H, LINKS_H],
    DEPTHWISE "depthwise": [ELEMENT_H, LINKS_H, CHAIN_H, CONVOLUTION_H],
    DEPTHWISE_GRADIENT "depthwise_gradient": [ELEMENT_H, WORKERS_H, WEIGHT_GRADIENT_H],
    DIRECT "direct": [ELEMENT_H, LINKS_H, CHAIN_H, CONVOLUTION_H],
    DIRECT_GRADIENT "direct_gradient": [ELEMENT_H, WORKERS_H, WEIGHT_GRADIENT_H],
    DUPLICATES "duplicates": [ELEMENT_H, LINKS_H],
    GATHER_SCATTER "gather_scatter": [ELEMENT_H, CHAIN_H],
    GLOBAL_POOL "global_pool": [ELEMENT_H, POOL_H],
    IMPLICIT_GEMM_FMA "implicit_gemm_fma": [ELEMENT_H, LINKS_H, CHAIN_H, CONVOLUTION_H, FMA_TILE_H],
    INDEX "index": [SITE_H, INDEX_H],
    LINKS "links": [SITE_H, INDEX_H, LINKS_H],
    MAP "map": [SITE_H, INDEX_H, WINDOW_H, SURROUNDINGS_H, SECTORS_H],
    PAIR_GEMM_FMA "pair_gemm_fma": [ELEMENT_H, WORKERS_H, WEIGHT_GRADIENT_H, FMA_TILE_H],
    PAIRS "pairs": [SCAN_H],
    PASTE "paste": [ELEMENT_H],
    POOL "pool": [ELEMENT_H, LINKS_H, POOL_H],
    RADIX_SORT "radix_sort": [SCAN_H],
    REACH "reach": [SITE_H, WINDOW_H],
    ROWS "rows": [ELEMENT_H, LINKS_H],
    SAMPLE_SORT "sample_sort": [SCAN_H],
    SCAN "scan": [SCAN_H],
    SUM_PARTIALS "sum_partials": [ELEMENT_H, WORKERS_H],
    VOXELIZE "voxelize": [SITE_H],
}
