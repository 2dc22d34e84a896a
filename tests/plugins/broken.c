/* A plugin that is unfit to load. The build makes one library for each of the faults below. */
#include <sandhost/plugin.h>

#if defined(BROKEN_no_entry)
int sandhost_not_the_entry;
#elif defined(BROKEN_null_table)
const sandhost_plugin* sandhost_plugin_entry(void) {
  return NULL;
}
#elif defined(BROKEN_next_major)
const sandhost_plugin* sandhost_plugin_entry(void) {
  static const sandhost_plugin kTable = {.abi_major = SANDHOST_ABI_MAJOR + 1};
  return &kTable;
}
#else
const sandhost_plugin* sandhost_plugin_entry(void) {
  static const uint32_t kShortTable[3] = {SANDHOST_ABI_MAJOR, 0, sizeof kShortTable};
  return (const sandhost_plugin*)kShortTable;
}
#endif
