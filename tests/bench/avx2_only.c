// Preloaded, this makes a processor that has AVX-512 look to every runtime like a Zen 3, which has AVX2.
// Linux traps each CPUID instruction, and the handler answers it with the newer features left out.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const unsigned char CPUID[] = {0x0f, 0xa2};

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *fault, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (fault->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], CPUID, sizeof CPUID) != 0) {
    // A real fault, which now comes again and ends the process.
    signal(number, SIG_DFL);
    return;
  }
  const unsigned leaf = registers[REG_RAX], part = registers[REG_RCX];
  unsigned a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, part, a, b, c, d);
  allow_cpuid(0);
  if (leaf == 7 && part == 0) {
    b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ | bit_GFNI);
    d &= ~bit_AVX512VP2INTERSECT;
  } else if (leaf == 7 && part == 1) {
    a &= ~(bit_AVXVNNI | bit_AVX512BF16);
  }
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += sizeof CPUID;
}

__attribute__((constructor)) static void start(void) {
  const struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) != 0 || allow_cpuid(0) != 0) {
    perror("cannot trap CPUID");
    exit(1);
  }
}
