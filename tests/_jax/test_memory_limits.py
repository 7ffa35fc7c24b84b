import pytest

from jaxemri import InputError
from jaxemri._jax import memory


@pytest.mark.parametrize(
    "files",
    [
        {"proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable:  292969 kB\n"},
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/memory.max": "400000000\n",
            "sys/fs/cgroup/job/memory.stat": "anon 100000000\nfile 250000000\n",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "400000000\n",
            "sys/fs/cgroup/memory/memory.stat": "total_rss_huge 0\ntotal_rss 100000000\n",
        },
        {
            "proc/self/limits": "Max address space   402400000   unlimited   bytes\n",
            "proc/self/status": "VmSize:\t  100000 kB\n",
        },
    ],
)
def test_operation_above_memory_limit_is_rejected(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    memory.require_memory("the job", "shorten it", host=2.9e8)
    with pytest.raises(InputError, match=r"the job needs about 2\.0 GB .* 300 MB .*; shorten it"):
        memory.require_memory("the job", "shorten it", host=2e9)
