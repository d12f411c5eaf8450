// Hilbert's curve, which visits the cells of a square without ever jumping.
#pragma once

#include "core/portable.h"

namespace boxnms {

// Takes the leading bit from each of two 32-bit coordinates, and returns the place of that quadrant
// on the curve, from 0 to 3. It leaves the coordinates within the quadrant, turned so that the next
// step continues the curve. Bits is uint32_t or a vector of it.
template <class Bits>
BOXNMS_INLINE Bits hilbert_step(Bits& x, Bits& y) {
  // These masks are all ones or all zeros.
  const Bits is_right = 0u - (x >> 31);
  const Bits is_upper = 0u - (y >> 31);
  // The curve runs through the lower left, upper left, upper right and lower right quadrants.
  const Bits quadrant = (is_right & 3u) ^ (is_upper & 1u);

  // Both lower quadrants exchange the axes, and the lower right one also reverses them.
  const Bits reversal = is_right & ~is_upper;
  const Bits next_x = (x << 1) ^ reversal;
  const Bits next_y = (y << 1) ^ reversal;
  const Bits exchange = (next_x ^ next_y) & ~is_upper;
  x = next_x ^ exchange;
  y = next_y ^ exchange;
  return quadrant;
}

}  // namespace boxnms
