#pragma once

// A stand-in for gloo/common/error.h: see context.h.
#include <gloo/context.h>
