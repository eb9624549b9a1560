# A stand-in for the EV74, whose own compiler is not public: 32-bit ARC with no operating system.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arc)
set(CMAKE_C_COMPILER arc-linux-gnu-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
# Without -fbuiltin, every four-byte memcpy and every fabsf would be a call.
# The last two options write what firmware/toolchains/stack_use.py reads.
set(CMAKE_C_FLAGS_INIT
  "-ffreestanding -fbuiltin -fno-pie -fno-stack-protector -fcallgraph-info=su -fdump-ipa-cgraph")
