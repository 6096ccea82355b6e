#pragma once

#include <vector>

#include "launcher/command/flags/arguments.h"
#include "launcher/command/flags/slurm_allocation.h"
#include "launcher/model/description/job_description.h"

// How an allocation becomes a job. Each node runs one rank a GPU, else one a task, else one rank.
//
// When srun starts dslaunch itself, task 0 runs the whole job through a step that overlaps its own,
// and the other tasks exit. That needs no shared key, and gives each agent all of its node's GPUs
// however they were dealt out to the tasks. Without srun, as in a container, one task a node joins.

namespace dslaunch {

/// Whether this process can use all of the allocation directly.
[[nodiscard]] bool IsAllHere(const Allocation& allocation);

/// This node's rank count, if Slurm's GPUs or tasks settle it.
[[nodiscard]] std::optional<std::uint32_t> SlotsHere(const Allocation& allocation);

/// What a step of ours could have. Only the process that would start it asks Slurm.
[[nodiscard]] JobResources ResourcesOfStep(const Allocation& allocation,
                                           const Environment& environment);

/// The nodes, with their slots. If some components have GPUs, the others are left out.
[[nodiscard]] std::vector<Host> AllocatedHosts(Arguments& arguments, const Allocation& allocation,
                                               const GpusByNode& gpus);

/// Chooses how to start job.hosts, which are some of AllocatedHosts.
void StartThroughSlurm(Arguments& arguments, const Environment& environment,
                       const Allocation& allocation, const JobResources& resources,
                       JobDescription& job);

/// Sets job.stands_aside if another task of our step runs the ranks that this one would.
void AvoidRepeatedRanks(Arguments& arguments, const Allocation& allocation, JobDescription& job);

}  // namespace dslaunch
