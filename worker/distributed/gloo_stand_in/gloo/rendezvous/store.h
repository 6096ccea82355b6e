#pragma once

// A stand-in for gloo/rendezvous/store.h: see context.h.
#include <gloo/context.h>
