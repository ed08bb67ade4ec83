/* Makes one process see a CPU with AVX2 but without AVX-512, VNNI, bfloat16 or AMX.
 *
 * ONNX Runtime selects its kernels by CPUID and has no setting that limits them. Loaded with
 * LD_PRELOAD, this asks Linux to trap CPUID in this process (see arch_prctl(2)), and answers with
 * those feature bits cleared. Every library is thus limited in the same way. It needs the flag
 * cpuid_fault in /proc/cpuinfo.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define CPUID_OPCODE 0xa20f
#define CPUID_LENGTH 2
#define EXTENDED_FEATURES_LEAF 7
#define AVX512_EBX_BITS 0xdc230000u     /* F, DQ, IFMA, PF, ER, CD, BW, VL */
#define AVX512_ECX_BITS 0x00005842u     /* VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ */
#define AVX512_AMX_EDX_BITS 0x03c0010cu /* 4VNNIW, 4FMAPS, VP2INTERSECT, FP16, AMX */

static long set_cpuid_enabled(int is_enabled) {
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_enabled);
}

static void emulate_cpuid(int signal_number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != CPUID_OPCODE) {
        signal(signal_number, SIG_DFL); /* a real fault, which recurs on return */
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], eax, ebx, ecx, edx;
    set_cpuid_enabled(1);
    __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
    set_cpuid_enabled(0);
    if (leaf == EXTENDED_FEATURES_LEAF && subleaf == 0) {
        ebx &= ~AVX512_EBX_BITS;
        ecx &= ~AVX512_ECX_BITS;
        edx &= ~AVX512_AMX_EDX_BITS;
    } else if (leaf == EXTENDED_FEATURES_LEAF) { /* AVX-VNNI, bfloat16, AVX10 and later */
        eax = ebx = ecx = edx = 0;
    }
    registers[REG_RAX] = eax;
    registers[REG_RBX] = ebx;
    registers[REG_RCX] = ecx;
    registers[REG_RDX] = edx;
    registers[REG_RIP] += CPUID_LENGTH;
}

/* Ignores any other handler for SIGSEGV, such as the one that a DataLoader's worker installs. */
int sigaction(int signal_number, const struct sigaction *action, struct sigaction *previous) {
    static __typeof__(sigaction) *libc_sigaction;
    if (!libc_sigaction) libc_sigaction = dlsym(RTLD_NEXT, "sigaction");
    if (signal_number == SIGSEGV && action && action->sa_sigaction != emulate_cpuid) action = NULL;
    return libc_sigaction(signal_number, action, previous);
}

__attribute__((constructor)) static void start_trapping(void) {
    struct sigaction action = {.sa_sigaction = emulate_cpuid, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || set_cpuid_enabled(0)) {
        perror("Cannot trap CPUID");
        _exit(1);
    }
}
