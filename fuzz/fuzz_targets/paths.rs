//! Compares the fast path with the general one, over texts and added-token settings.

#![no_main]

libfuzzer_sys::fuzz_target!(
    // libFuzzer's hook would abort on the crate's own panics, which the general path turns into errors.
    init: std::panic::set_hook(Box::new(|panic| {
        if panic.location().is_some_and(|location| !location.file().contains("tokenizers-")) {
            eprintln!("{panic}");
        }
    })),
    |data: &[u8]| tokpool::testing::compare_on(data)
);
