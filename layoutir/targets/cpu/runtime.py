"""LLVM IR for what TIR cannot say: non-temporal stores, prefetches, atomics and threads.

Threads are started for one call and joined before it returns. With no pool there is nothing to
spin when idle, to pin, to share between callers or to lose in a fork, and an exported kernel needs
only the C library. A thread that fails to start just leaves its tasks to the others.
"""

from __future__ import annotations

import os

from layoutir.targets.cpu.machine import Machine

MAX_THREADS = 256
WORKER = "layoutir_worker"

_COMMON = f"""
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @{WORKER}(ptr)

define i32 @prefetch_to_read(ptr %p) {{
  call void @llvm.prefetch.p0(ptr %p, i32 0, i32 2, i32 1)
  ret i32 0
}}

define i32 @prefetch_to_write(ptr %p) {{
  call void @llvm.prefetch.p0(ptr %p, i32 1, i32 3, i32 1)
  ret i32 0
}}

define i32 @stream_line(ptr %to, ptr %from) {{
  %line = load <8 x i64>, ptr %from, align 1
  store <8 x i64> %line, ptr %to, align 64, !nontemporal !0
  ret i32 0
}}

; A job is three words: the input, the output, and the number of the next task.
define i64 @job_word(ptr %job, i64 %k) {{
  %p = getelementptr i64, ptr %job, i64 %k
  %word = load i64, ptr %p
  ret i64 %word
}}

define i64 @take_task(ptr %job) {{
  %p = getelementptr i64, ptr %job, i64 2
  %task = atomicrmw add ptr %p, i64 1 monotonic
  ret i64 %task
}}

; Gives the number of tasks that were taken.
define i64 @run_job(i64 %src, i64 %dst, i64 %threads) {{
entry:
  %job = alloca [3 x i64], align 64
  %ids = alloca [{MAX_THREADS} x i64]
  %dst.p = getelementptr i64, ptr %job, i64 1
  %next.p = getelementptr i64, ptr %job, i64 2
  store i64 %src, ptr %job
  store i64 %dst, ptr %dst.p
  store i64 0, ptr %next.p
  br label %more
more:
  %running = phi i64 [1, %entry], [%running.1, %start]
  %wanted = icmp slt i64 %running, %threads
  br i1 %wanted, label %start, label %work
start:
  %id.p = getelementptr i64, ptr %ids, i64 %running
  %error = call i32 @pthread_create(ptr %id.p, ptr null, ptr @{WORKER}, ptr %job)
  %running.1 = add i64 %running, 1
  %started = icmp eq i32 %error, 0
  br i1 %started, label %more, label %work
work:
  call i32 @{WORKER}(ptr %job) noinline
  br label %wait
wait:
  %k = phi i64 [1, %work], [%k.1, %join]
  %left = icmp slt i64 %k, %running
  br i1 %left, label %join, label %done
join:
  %joined.p = getelementptr i64, ptr %ids, i64 %k
  %id = load i64, ptr %joined.p
  call i32 @pthread_join(i64 %id, ptr null)
  %k.1 = add i64 %k, 1
  br label %wait
done:
  %taken = load i64, ptr %next.p
  ret i64 %taken
}}

!0 = !{{i32 1}}
"""

_MASKED_COPY = """
declare void @llvm.masked.store.v64i8.p0(<64 x i8>, ptr, i32, <64 x i1>)

; Copies under 64 bytes, and may read 64.
define i32 @copy_part(ptr %to, ptr %from, i64 %count) {
  %line = load <64 x i8>, ptr %from, align 1
  %outside = shl i64 -1, %count
  %inside = xor i64 %outside, -1
  %mask = bitcast i64 %inside to <64 x i1>
  call void @llvm.masked.store.v64i8.p0(<64 x i8> %line, ptr %to, i32 1, <64 x i1> %mask)
  ret i32 0
}
"""

_PLAIN_COPY = """
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i32 @copy_part(ptr %to, ptr %from, i64 %count) {
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %count, i1 false)
  ret i32 0
}
"""

_X86_FENCE = """
declare void @llvm.x86.sse.sfence()

define i32 @store_fence() {
  call void @llvm.x86.sse.sfence()
  ret i32 0
}
"""

_PLAIN_FENCE = """
define i32 @store_fence() {
  fence seq_cst
  ret i32 0
}
"""

# The mask is only read, at each call, so that a later change of affinity is respected.
_LINUX_CORES = """
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i4096 @llvm.ctpop.i4096(i4096)

define i64 @usable_cores() {
  %mask = alloca i4096, align 8
  store i4096 0, ptr %mask, align 8
  call i32 @sched_getaffinity(i32 0, i64 512, ptr %mask)
  %bits = load i4096, ptr %mask, align 8
  %wide = call i4096 @llvm.ctpop.i4096(i4096 %bits)
  %count = trunc i4096 %wide to i64
  ret i64 %count
}
"""


def llvm_helpers(machine: Machine) -> str:
    counted_now = f"define i64 @usable_cores() {{\n  ret i64 {os.cpu_count() or 1}\n}}\n"
    return "".join(
        [
            _COMMON,
            _MASKED_COPY if machine.has_byte_masks else _PLAIN_COPY,
            _X86_FENCE if machine.is_x86 else _PLAIN_FENCE,
            _LINUX_CORES if "linux" in machine.triple else counted_now,
        ]
    )
