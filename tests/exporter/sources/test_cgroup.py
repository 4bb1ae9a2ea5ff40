from jobmem_exporter.sources.cgroup import parse_account

PARTS = b"anon 1000\nfile 0\nkernel_stack 10\npagetables 20\nsock 5\nslab_reclaimable 70\n"


def test_on_cgroup_v2_data_in_pipes_is_held_and_reclaimable_slab_is_not():
    assert parse_account(PARTS).memory.kernel_bytes == 35
    assert parse_account(PARTS + b"kernel 600\n").memory.kernel_bytes == 535
