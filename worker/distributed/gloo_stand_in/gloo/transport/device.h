#pragma once

// A stand-in for gloo/transport/device.h: see context.h.
#include <gloo/context.h>
