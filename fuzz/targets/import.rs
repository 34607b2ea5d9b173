#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    towpath_checks::import::check(bytes);
});
