fn main() {
    // Defines `Py_GIL_DISABLED` for this crate.
    #[cfg(feature = "python")]
    pyo3_build_config::use_pyo3_cfgs();
}
