#pragma once

#include <span>

#include "store/store.h"

namespace flopcast {

/// Whether it has a kernel, copy, range or series.
bool has_timeline(const LoadedRun& run);

/// Writes every kernel, copy, range and series of the runs as a Perfetto trace. Each run starts at
/// time 0. Shows its progress on stderr. Throws InputError for a run that has none of them.
void write_runs_trace(std::span<const LoadedRun> runs, const fs::path& file);

}  // namespace flopcast
