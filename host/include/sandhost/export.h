/* Defines SANDHOST_API, which marks what libsandhost exports. All other symbols are hidden. */
#ifndef SANDHOST_EXPORT_H
#define SANDHOST_EXPORT_H

#define SANDHOST_API __attribute__((visibility("default")))

#endif
