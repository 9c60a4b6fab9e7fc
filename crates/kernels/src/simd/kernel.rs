//! The functions that a kernel is inlined into, one for each set of target features.
//!
//! They are methods of the kernel's closure because the compiler then builds each with the module of its closure.
//! As free functions they would all share one unit, which takes a minute to compile whenever any kernel changes.

pub trait Kernel<R>: FnOnce() -> R + Sized {
    #[inline(never)]
    fn plain(self) -> R {
        self()
    }

    /// # Safety
    /// The CPU must have these features.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn avx2(self) -> R {
        self()
    }

    /// # Safety
    /// The CPU must have these features.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn avx512(self) -> R {
        self()
    }

    /// # Safety
    /// The CPU must have these features.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    unsafe fn avx512_vnni(self) -> R {
        self()
    }

    /// # Safety
    /// The CPU must have this feature.
    #[cfg(target_arch = "aarch64")]
    #[inline(never)]
    #[target_feature(enable = "dotprod")]
    unsafe fn neon_dotprod(self) -> R {
        self()
    }
}

impl<R, F: FnOnce() -> R> Kernel<R> for F {}
