// Preloaded into a process, this makes an AVX-512 host look like an AVX2 one to every library in
// it. Linux turns each CPUID instruction into a SIGSEGV, and the handler answers it with AVX-512,
// AVX10, AMX and VNNI left out, as on Zen 3. It needs `cpuid_fault` among the flags in
// /proc/cpuinfo.
#if defined(__x86_64__)
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static int AllowCpuid(int allowed) { return (int)syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void AnswerCpuid(int number, siginfo_t* cause, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const unsigned char* instruction = (const unsigned char*)registers[REG_RIP];
  if (cause->si_code != SI_KERNEL || instruction[0] != 0x0F || instruction[1] != 0xA2) {
    signal(number, SIG_DFL);  // A real fault, which now happens again and ends the process.
    return;
  }
  const unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX];
  unsigned a, b, c, d;
  AllowCpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  AllowCpuid(0);
  if (leaf == 7 && subleaf == 0) {
    b &=
        ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
           bit_AVX512VPOPCNTDQ);
    // GCC and clang name AMX's three bits differently.
    const unsigned amx = 1U << 22 | 1U << 24 | 1U << 25;
    d &= ~(bit_AVX512FP16 | amx);
  }
  if (leaf == 7 && subleaf == 1) a &= ~(bit_AVX512BF16 | bit_AVXVNNI), d = 0;
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void Hide(void) {
  const struct sigaction action = {.sa_sigaction = AnswerCpuid, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) == 0 && AllowCpuid(0) == 0) return;
  perror("hide_avx512: this host cannot trap CPUID");
  _exit(EXIT_FAILURE);
}
#endif
