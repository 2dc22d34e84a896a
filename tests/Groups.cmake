# The groups of tests that CTest runs. A group's first label says which runs of tools/test include it:
#
#   quick     every run, --quick too
#   standard  every run but --quick
#   sample    the run with no option; the group samples cases that a `full` group runs whole
#   full      --full alone

# These GoogleTest filters choose among the conformance cases.
set(not_slow "-*Slow*")
# A variant of the local backend differs from the others in how it confines and limits.
set(confinement "Claims.*:Isolation.*:Limit.*:Lifetime.*:FullDisk.*:FileCalls.*")
string(APPEND confinement ":*Ordinary*:*Interrupt*:*Workspace*:Saving.ASleep*-*Slow*")
# A sandbox on an engine takes up to seconds to make, so its sample is a case of each kind.
set(sample "Isolation.Code*:Limit.Memory:Limit.ACancel*:Limit.ATimeout*:Lifetime.CodeThat*")
string(APPEND sample ":Lifetime.AKilled*:Script.LargeCo*Cold:Script.OnlyChanged*Cold"
                     ":Script.What*Cold:Cells.Lost*:Cells.*Thread*:Resumption.*"
                     ":SessionChanges.Random*:SessionChanges.AFolder*:FileCalls.AnAbsolute*"
                     ":FullDisk.ACells*:Saving.ASleep*:Saving.Forks*:IPythonCells.Magics*"
                     ":UsageOfCells.CpuTime*:Quick/Compiled.Runs*:ToolsAnywhere.*:Tools.Bash*")
# This is for a backend that is slow to start, or that differs little from one with a longer sample.
set(short_sample "Claims.*:Isolation.Code*:Limit.Memory:Limit.ACancel*:Script.OnlyChanged*Cold")
string(APPEND short_sample ":FileCalls.AnAbsolute*:Saving.ASleep*:ToolsAnywhere.*")
# `storage: disk` changes only where files are, and how they are limited and removed.
set(disk_sample "FullDisk.ACells*:FullDisk.AWriteFor*:Limit.Disk:Lifetime.AKilled*")
string(APPEND disk_sample ":SessionChanges.Random*")
set(on_disk "FullDisk.*:Limit.Disk*:Limit.Returned*:Isolation.NorCan*:Lifetime.NothingFrom*")
string(APPEND on_disk ":Lifetime.AKilled*:Operations.*Workspace*:Script.IsTheMain*Cold"
                      ":SessionChanges.*:FileCalls.*:Saving.*")
# Each script runs with a pool and, as its Cold case, without one.
set(pooled "${not_slow}:*/Cold")
set(cold_and_slow "Slow.*:*/Cold")
# These cases test the drivers and toolchains, which differ little from one backend to another.
set(languages "*Compiled.*:BuildStep.*:BashCells.*:JavaScript*:TypeScript*:RCells.*:RRuns.*")
string(APPEND languages ":Packages.*:AnyCells.*:*/AnyCells.*:PlainCells.*:BoxSanitizers.*")
# A pod's runtime also changes how its size and its usage are seen.
set(by_runtime "Box*:Usage*:${confinement}")
set(all_but_longest "-Cells.Slow*:Lifetime.Slow*")

set(config ${CMAKE_CURRENT_SOURCE_DIR}/rigs/local/config.yaml)
set(frameworks tests/python/frameworks)

# Adds a group that runs the conformance suite on a backend in `config`. The user is `caller`, or
# `ordinary` for one with no privileges.
function(sandhost_conform backend user filter label)
  set(command sandhost-conformance --config ${config})
  if(user STREQUAL ordinary)
    set(command ${CMAKE_CURRENT_SOURCE_DIR}/support/as-ordinary-user ${PROJECT_BINARY_DIR} ${config}
                sandhost-conformance)
  endif()
  set(name conformance.${backend}.${user}.${label})
  add_test(NAME ${name} COMMAND ${command} --backend ${backend} --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 900)
endfunction()

# Lets one group at a time use a rig, since each looks there for what it has leaked.
function(sandhost_reserve_rig test rig)
  set_tests_properties(${test} PROPERTIES RESOURCE_LOCK ${rig})
  set_property(TEST ${test} APPEND PROPERTY LABELS engines ${rig})
  # Emulation with a share of a CPU is too slow for the cases' deadlines.
  if(rig MATCHES "^microvm|^systemd")
    set_tests_properties(${test} PROPERTIES RUN_SERIAL ON)
  endif()
endfunction()

# Adds a group that runs the conformance suite on an engine that tests/rigs/up has started.
# `process` is part of the command line of each sandbox's process. Any further arguments replace
# the suite's program.
function(sandhost_conform_on rig backend process filter label)
  set(name engine.${backend}.${label})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/rigs/${rig}/witness)
    set(witness --witness ${CMAKE_CURRENT_SOURCE_DIR}/rigs/${rig}/witness)
  endif()
  set(program ${ARGN})
  if(NOT program)
    set(program sandhost-conformance)
  endif()
  add_test(NAME ${name} COMMAND ${program} --config ${PROJECT_SOURCE_DIR}/build/rigs/${rig}.yaml
           --backend ${backend} ${witness} --sandbox-process ${process} --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 3600 COST 100)
  sandhost_reserve_rig(${name} ${rig})
endfunction()

# Adds a group that runs the Python tests with the given marks. Further arguments go to pytest.
function(sandhost_pytest name marks label)
  # The frameworks take long to import, so only a group that names their folder collects it.
  if(NOT ${frameworks} IN_LIST ARGN)
    list(APPEND ARGN --ignore ${frameworks})
  endif()
  add_test(NAME python.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/build/venv/bin/python -m pytest -q --durations=15
                   -m ${marks} ${ARGN})
  set_tests_properties(python.${name} PROPERTIES LABELS ${label} TIMEOUT 2400 COST 150)
endfunction()

add_test(NAME unit COMMAND sandhost-unit --gtest_filter=${not_slow})
add_test(NAME unit.host COMMAND sandhost-host-unit)
add_test(NAME unit.libs COMMAND sandhost-libs-unit)
set_tests_properties(unit unit.host unit.libs PROPERTIES LABELS quick)
set(suppressions ${CMAKE_CURRENT_SOURCE_DIR}/support/tsan-suppressions.txt)
set_tests_properties(unit PROPERTIES ENVIRONMENT TSAN_OPTIONS=suppressions=${suppressions})
add_test(NAME unit.slow COMMAND sandhost-unit --gtest_filter=*Slow*)
set_tests_properties(unit.slow PROPERTIES LABELS full)
# The suite is run in two halves side by side, which keeps --quick short.
foreach(half 0 1)
  add_test(NAME conformance.local.caller.${half} COMMAND sandhost-conformance --config ${config}
           --backend local --gtest_filter=${not_slow})
  set_tests_properties(conformance.local.caller.${half} PROPERTIES LABELS quick TIMEOUT 900
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${half}")
endforeach()

set(runc "sandhost-guest --")
set(gvisor runsc-sandbox)

if(SANDHOST_SANITIZE)
  sandhost_conform_on(docker docker-tls ${runc} ${sample} standard)
  sandhost_conform_on(openshell openshell-old ${runc} ${sample} standard)
  sandhost_conform_on(gke gke-runc ${runc} ${sample} full)
  sandhost_conform_on(gke gke-job-runc ${runc} ${sample} full)
  sandhost_conform_on(microvm microvm qemu-system ${sample} full)
  if(SANDHOST_SERVER)
    sandhost_pytest(server "not slow and not gke" standard -k test_server)
    set_tests_properties(python.server PROPERTIES ENVIRONMENT SANDHOST_BUILD=${PROJECT_BINARY_DIR})
  endif()
  return()
endif()

# The variants of the local backend.
sandhost_conform(local caller *Slow* full)
sandhost_conform(local ordinary ${confinement} sample)
sandhost_conform(local ordinary -Slow.* full)
sandhost_conform(unforked caller ${not_slow} full)
sandhost_conform(fallback ordinary ${not_slow}:${languages} standard)
sandhost_conform(fallback ordinary *Slow*:${languages}-Slow.* full)
sandhost_conform(fallback caller ${not_slow}:${languages} full)
sandhost_conform(fallback-abi2 ordinary ${short_sample} sample)
sandhost_conform(fallback-abi2 ordinary ${not_slow}:${languages} full)
sandhost_conform(fallback-abi4 caller ${confinement} full)
sandhost_conform(fallback-abi4 ordinary ${not_slow}:${languages} full)
sandhost_conform(local-disk ordinary ${disk_sample} sample)
sandhost_conform(local-disk ordinary ${on_disk} full)
sandhost_conform(local-disk caller ${not_slow}:${languages} full)
sandhost_conform(fallback-disk ordinary ${on_disk} full)

# The example plugins.
block()
  set(config ${PROJECT_BINARY_DIR}/example-plugins.yaml)
  file(WRITE ${config} "plugin_paths: [lib/test-plugins]\ndefault_backend: frozen\n"
                       "backends: {frozen: {}, bubblewrap_cpp: {}}\n")
  sandhost_conform(frozen caller ${short_sample} sample)
  sandhost_conform(frozen caller ${not_slow} full)
  sandhost_conform(bubblewrap_cpp caller ${not_slow}:${languages} full)
endblock()

# Adds a group that runs the conformance suite on a backend whose server conform_with.py starts.
function(sandhost_conform_with backend filter label)
  set(name conformance.${backend}.${label})
  add_test(NAME ${name} COMMAND ${PROJECT_BINARY_DIR}/venv/bin/python
           ${CMAKE_CURRENT_SOURCE_DIR}/python/conform_with.py ${backend}
           $<TARGET_FILE:sandhost-conformance> --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 3600)
endfunction()

# The command backend, and the example plugin for a hosted service.
# These cases must find a sandbox's processes, which sshd keeps apart from the host's.
set(killing "Lifetime.Dead*:Lifetime.CodeThat*:Lifetime.AKilled*:Lifetime.CodeStops*")
sandhost_conform_with(command-bwrap ${short_sample} sample)
sandhost_conform_with(command-bwrap ${not_slow}:${languages} full)
sandhost_conform_with(command-ssh ${pooled}:${languages}:${killing} full)
sandhost_conform_with(hosted ${short_sample} sample)
sandhost_conform_with(hosted ${not_slow}:${languages} full)
sandhost_conform_with(hosted-one-at-a-time ${sample} full)
sandhost_conform_with(hosted-kills-background ${sample} full)

# The engines.
sandhost_conform_on(docker docker ${runc} ${pooled}:${languages} standard)
sandhost_conform_on(docker docker ${runc} ${cold_and_slow}:${languages}:UnderLoad.*:BoxSize.Slow* full)
sandhost_conform_on(docker docker-tls ${runc} ${sample} full)
sandhost_conform_on(docker docker-gvisor ${gvisor} ${sample} sample)
sandhost_conform_on(docker docker-gvisor ${gvisor} ${all_but_longest}:UnderLoad.* full)
# Under gVisor, only the host's own load is allowed for, so no other group may run beside this one.
sandhost_conform_on(docker docker-gvisor ${gvisor} UnderLoad.* full-alone)
set_tests_properties(engine.docker-gvisor.full-alone PROPERTIES RUN_SERIAL ON)
sandhost_conform_on(docker docker-disk ${runc} ${disk_sample} sample)
sandhost_conform_on(docker docker-disk ${runc} ${on_disk} full)
sandhost_conform_on(docker docker-gvisor-disk ${gvisor} ${disk_sample} full)

sandhost_conform_on(podman podman ${runc} ${sample} sample)
sandhost_conform_on(podman podman ${runc} ${all_but_longest}:${languages} full)
sandhost_conform_on(podman podman-rootless ${runc} ${short_sample} sample)
sandhost_conform_on(podman podman-rootless ${runc} ${all_but_longest} full)
sandhost_conform_on(podman podman-rootless-disk ${runc} ${disk_sample} full)

sandhost_conform_on(gke gke ${gvisor} ${short_sample} sample)
sandhost_conform_on(gke gke ${gvisor} ${all_but_longest} full)
sandhost_conform_on(gke gke-job ${gvisor} ${sample} sample)
sandhost_conform_on(gke gke-job ${gvisor} ${all_but_longest} full)
sandhost_conform_on(gke gke-runc ${runc} ${by_runtime} full)
sandhost_conform_on(gke gke-job-runc ${runc} ${by_runtime} full)
sandhost_conform_on(gke gke-disk ${gvisor} ${disk_sample} full)
# The cluster's groups take turns and are the longest, so they start first.
set_tests_properties(engine.gke.full engine.gke-job.full PROPERTIES COST 200)

sandhost_conform_on(microvm microvm qemu-system ${sample} sample)
sandhost_conform_on(microvm microvm qemu-system ${all_but_longest} full)
sandhost_conform_on(microvm microvm-disk qemu-system ${disk_sample} full)
# The arm64 image has no packages from pip.
set(without_pip "${pooled}:Lifetime.SandboxesShare*:Lifetime.Preloading*:*.APlot*:Cells.RichValues"
                "Script.Numpy*:${languages}")
list(JOIN without_pip : without_pip)
sandhost_conform_on(microvm-arm64 microvm-arm64 qemu-system ${without_pip} full)

# The suite runs inside a Python that has imported gRPC, which must not clash with the plugin.
set(in_python ${PROJECT_BINARY_DIR}/venv/bin/python
    ${CMAKE_CURRENT_SOURCE_DIR}/rigs/openshell/in_python.py $<TARGET_FILE:sandhost_conformance>)
sandhost_conform_on(openshell openshell ${runc} ${sample} sample ${in_python})
sandhost_conform_on(openshell openshell ${runc} ${not_slow} full ${in_python})
sandhost_conform_on(openshell openshell-old ${runc} ${all_but_longest} full)

# The Python tests.
set(rigs docker gke internet microvm openshell podman)
list(JOIN rigs " or " any_rig)
string(APPEND any_rig " or systemd")
set(plain "not slow and not (${any_rig})")
set(quick_files "test_layout or test_description or test_formats")
sandhost_pytest(quick ${plain} quick -k ${quick_files})
sandhost_pytest(server ${plain} standard -k test_server)
sandhost_pytest(plain ${plain} standard -k "not (${quick_files} or test_server)")
sandhost_pytest(slow "slow and not (${any_rig})" full)
# This group compiles the product twice, on CPUs that it shares with the engines' groups.
set_tests_properties(python.slow PROPERTIES TIMEOUT 5400)
foreach(rig IN LISTS rigs)
  sandhost_pytest(${rig} "${rig} and not slow" standard)
  sandhost_reserve_rig(python.${rig} ${rig})
endforeach()
sandhost_pytest(frameworks ${plain} standard ${frameworks})
sandhost_pytest(frameworks.slow "slow and not docker" full ${frameworks})
sandhost_pytest(frameworks.docker "docker and not slow" standard ${frameworks})
sandhost_pytest(frameworks.docker.slow "docker and slow" full ${frameworks})
sandhost_reserve_rig(python.frameworks.docker docker)
sandhost_reserve_rig(python.frameworks.docker.slow docker)
# These groups' egress tests use the internet rig too, and each reads its one log of requests.
set_property(TEST python.docker python.gke python.microvm APPEND PROPERTY RESOURCE_LOCK internet)
foreach(rig docker gke microvm openshell systemd)
  sandhost_pytest(${rig}.slow "${rig} and slow" full)
  sandhost_reserve_rig(python.${rig}.slow ${rig})
endforeach()
