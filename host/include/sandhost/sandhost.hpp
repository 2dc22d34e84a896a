// Includes the whole C++ API, except for the Boost.Asio calls in <sandhost/asio.hpp>.
#pragma once

#include <sandhost/config.hpp>
#include <sandhost/folder.hpp>
#include <sandhost/host.hpp>
#include <sandhost/plugins.hpp>
#include <sandhost/policy.hpp>
#include <sandhost/text.hpp>
