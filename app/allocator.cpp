// Options for jemalloc. With pages of 4 kB, a large model spends more time in page faults than in arithmetic.
extern "C" {
const char* malloc_conf = "thp:always"; // NOLINT(*-identifier-naming, *-non-const-global-variables): jemalloc's own
}
