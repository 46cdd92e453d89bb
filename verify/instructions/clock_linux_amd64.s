#include "textflag.h"

// func clockAddresses() (pointer, slow uintptr)
TEXT ·clockAddresses(SB), NOSPLIT, $0-16
	LEAQ runtime·vdsoClockgettimeSym(SB), AX
	MOVQ AX, pointer+0(FP)
	LEAQ ·slowClockGettime(SB), AX
	MOVQ AX, slow+8(FP)
	RET

// SI points to the timespec to fill in. Every clock tells the same time.
TEXT ·slowClockGettime(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ $50, AX
	LOCK
	XADDQ AX, ·slowNow(SB)
	XORL DX, DX
	MOVQ $1000000000, CX
	DIVQ CX
	MOVQ AX, 0(SI)
	MOVQ DX, 8(SI)
	XORL AX, AX
	RET
