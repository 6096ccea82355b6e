#pragma once

// A stand-in for gloo/algorithm.h: see context.h.
#include <gloo/context.h>
