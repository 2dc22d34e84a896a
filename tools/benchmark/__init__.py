"""sandhost beside its peers, interleaved in one run. docs/performance.md gives the method."""
