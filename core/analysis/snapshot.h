#pragma once

// Results and calibrations whole, as CBOR, which unlike JSON keeps infinities. A field that a snapshot lacks gets its
// default, so fields may be added but not renamed.

#include "core/analysis/study.h"

namespace quantscope {

std::string snapshotOf(const Report& report);
std::string snapshotOf(const Study::Memory& memory);

/// Both throw for bytes that are no such snapshot.
Report restoredReport(std::string_view snapshot);
Study::Memory restoredMemory(std::string_view snapshot);

} // namespace quantscope
