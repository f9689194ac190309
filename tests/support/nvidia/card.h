/* The stand-in card, which environment variables describe and a folder shares between processes. */
#pragma once
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define MOST_CONTEXTS 16

static long card(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? atol(text) : otherwise;
}
#define CARD_BYTES ((size_t)card("CARD_MB", 4096) << 20)
#define CARD_CAPABILITY card("CARD_CAPABILITY", 86)
#define DRIVER_CUDA card("CARD_DRIVER_CUDA", 13)

struct context {
    unsigned pid;
    size_t bytes;
};

/* A context is a file that holds its struct, and that its process keeps locked until it ends. */
static int live_contexts(struct context *found) {
    DIR *folder = opendir(getenv("CARD_FOLDER"));
    int count = 0;
    for (struct dirent *entry; folder && count < MOST_CONTEXTS && (entry = readdir(folder));) {
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY);
        if (flock(file, LOCK_SH | LOCK_NB) && read(file, found + count, sizeof *found) == sizeof *found) count++;
        close(file);
    }
    if (folder) closedir(folder);
    return count;
}

static size_t used_bytes(void) {
    struct context all[MOST_CONTEXTS];
    size_t total = 0;
    for (int left = live_contexts(all); left--;) total += all[left].bytes;
    return total;
}
