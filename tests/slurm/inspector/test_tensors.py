import pytest

from tests.slurm.inspector.jobs import run, torch_python


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    source = """
        import torch, types
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *arguments, **options):
                print("ran __torch_function__")
        odd = [torch.Tensor._make_subclass(Watched, torch.ones(9)), torch.eye(9).to_sparse()]
        odd.append(torch.empty(10**9, device="meta"))
        weight = torch.ones(8, requires_grad=True)
        total, corners, shared, losses = 0.0, [], [], []
        for _ in range(3):
            for _ in range(20):
                loss = (weight * 2).sum()
                if not odd:
                    total += loss.item()
                total += loss  # total
                losses.append((weight * 3).sum())  # losses
                batch = torch.ones(100_000)
                corners += [batch[0], batch[1]]
                shared.append(torch.ones(10_000).share_memory_())
            del batch
            look()
        print(torch.cuda.is_initialized())

        # No GPU is needed to check what is asked of PyTorch, and what is made of its answer.
        torch.cuda._initialized = True
        torch._C._cuda_isInBadFork = lambda: False
        torch._C._cuda_getDeviceCount = lambda: 2
        torch._C._cuda_memoryStats = lambda device: {
            "allocated_bytes": {"all": {"current": 10}}, "reserved_bytes": {"all": {"current": 30}}
        }
        for _ in range(5000):
            total += loss
        look()
        torch.cuda._initialized = False
    """
    result = run(tmp_path_factory.mktemp("torch"), source, torch_python())
    result.last = result.looks.pop()
    return result


pytestmark = pytest.mark.xdist_group("probe-torch")


def test_views_count_their_whole_storage_once(result):
    assert result.growers()["corners"]["series"]["anon"][-1] == pytest.approx(60 * 400_000, rel=0.01)


def test_shared_storage_is_shared_memory_and_a_descriptor(result):
    series = result.growers("shmem")["shared"]["series"]
    assert (series["shmem"][-1], series["files"][-1]) == (60 * 40_000, 60)


def test_kept_graphs_are_found_with_the_line_that_keeps_them(result):
    growers = result.growers("graph", least=20)
    assert {path: [site["line"] for site in grower["sites"]][:1] for path, grower in growers.items()} == {
        path: [result.line(f"# {path}")] for path in ("total", "losses")
    }


def test_a_graph_too_deep_to_follow_is_marked(result):
    assert [grower["path"] for grower in result.last["growers"] if "bottomless" in grower["series"]] == [
        "total"
    ]


def test_no_subclass_code_runs_and_cuda_is_not_started(result):
    assert result.output == "False\n"
    assert "gpu_allocated" not in result.looks[-1]


def test_the_gpu_allocator_is_read_once_the_job_has_started_it(result):
    assert (result.last["gpu_allocated"], result.last["gpu_reserved"]) == (20, 60)
