/* A QEMU plugin that adds the instructions executed to a 64-bit counter at the start of the file
 * that INSTRUCTION_COUNTER names. Debian ships no header for plugins, so the few functions that
 * this one needs are declared here. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

struct block;
enum { READS_NO_REGISTERS = 0 };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int, void *);
size_t qemu_plugin_tb_n_insns(const struct block *);

int qemu_plugin_version = 1; /* that of QEMU 7.2 */

static _Atomic uint64_t *counter;

static void on_execution(unsigned cpu, void *instructions) {
    (void)cpu;
    *counter += (uintptr_t)instructions;
}

static void on_translation(uint64_t id, struct block *block) {
    (void)id;
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_execution, READS_NO_REGISTERS,
                                         (void *)qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t id, const void *emulator, int argc, char **argv) {
    (void)emulator, (void)argc, (void)argv;
    const char *path = getenv("INSTRUCTION_COUNTER");
    int fd = path ? open(path, O_RDWR) : -1;
    counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (counter == MAP_FAILED)
        return -1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
