/* What every descriptor shares. Little-endian, with no padding. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define EVFW_MAGIC 0x44525645u /* "EVRD" */
#define EVFW_MAX_OPERATIONS 64
/* An operation's structure fits in a page. Some are followed by a table, which need not. */
#define EVFW_MAX_TABLE_BYTES (128 * 1024)
#define EVFW_MAX_DESCRIPTOR_BYTES (4096 + EVFW_MAX_TABLE_BYTES)

enum { EVFW_OP_CAPABILITIES = 0 }; /* ops/table.h has the other opcodes */

enum evfw_status {
    EVFW_OK = 0,
    EVFW_MALFORMED = 1,
    EVFW_UNSUPPORTED = 2,
    EVFW_REJECTED = 3, /* the descriptor is sound, but a value in an input breaks the contract */
};

enum evfw_isa {
    EVFW_ISA_SCALAR = 0,
    EVFW_ISA_AVX2 = 1,
    EVFW_ISA_AVX512 = 2,
    EVFW_ISA_AVX512VBMI = 3,
    EVFW_ISA_NEON = 4,
    EVFW_ISA_NEONFP16 = 5,
    EVFW_ISA_COUNT
};

struct evfw_header {
    uint32_t magic;
    uint16_t opcode;
    uint16_t abi_version;
    uint32_t size;   /* of the whole descriptor, with any table */
    uint32_t status; /* out */
    char error[92];  /* out: a board's reply has no room for it */
    float rejected;  /* out: the value, if the status is EVFW_REJECTED */
};

/* The host sends a zero address, and a relocation patches it. */
struct evfw_span {
    uint64_t address;
    uint64_t size;
};

struct evfw_capability {
    uint16_t opcode;
    uint16_t abi_version;
};

/* The firmware fills in everything after the header. */
struct evfw_capabilities_desc {
    struct evfw_header header;
    uint32_t isa;
    uint32_t workers;
    uint32_t count;
    struct evfw_capability operations[EVFW_MAX_OPERATIONS];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "nothing swaps bytes");
_Static_assert(sizeof(struct evfw_header) == 112, "spans that follow must be 8-byte aligned");
_Static_assert(offsetof(struct evfw_span, address) == 0, "a relocation patches a span's start");
