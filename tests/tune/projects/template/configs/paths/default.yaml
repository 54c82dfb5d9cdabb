root_dir: ${oc.env:PROJECT_ROOT}
log_dir: ${paths.root_dir}/logs
output_dir: ${hydra:runtime.output_dir}
