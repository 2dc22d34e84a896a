#include "openshell/image_choice.hpp"

#include <utility>

namespace sandhost::bundled::openshell {

ImageChoice::ImageChoice(std::string configured) : configured_(std::move(configured)) {}

std::string ImageChoice::image_for(const std::string& url) const {
  const std::lock_guard lock(mutex_);
  return minimal_gateways_.contains(url) ? kPythonImage : configured_;
}

bool ImageChoice::replaces_default(const std::string& url, const std::string& image) {
  if (!image.starts_with("nvcr.io/nvidia/base/ubuntu:")) return false;
  const std::lock_guard lock(mutex_);
  minimal_gateways_.insert(url);
  return true;
}

}  // namespace sandhost::bundled::openshell
