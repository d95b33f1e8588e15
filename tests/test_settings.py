import pytest

from foldin.errors import InvalidInput
from foldin.settings import cpu_quotas, load_settings


def test_the_address_that_kubernetes_gives_a_service_named_foldin_is_not_the_port(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "foldin.toml").write_text("port = 9000")
    monkeypatch.setenv("FOLDIN_PORT", "tcp://10.96.4.2:80")
    monkeypatch.setenv("FOLDIN_SERVICE_HOST", "10.96.4.2")

    assert (load_settings().host, load_settings().port) == ("127.0.0.1", 9000)


def test_a_secret_is_refused_as_the_public_key():
    with pytest.raises(InvalidInput, match="must differ from read_key"):
        load_settings(read_key="same", public_key="same")


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        (
            "0::/a.slice/b.service",
            {"a.slice/b.service/cpu.max": "400000 100000", "a.slice/cpu.max": "1 2"},
            [4, 1],
        ),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1f", {"cpu,cpuacct/cpu.cfs_quota_us": "300000"}, [3]),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, []),
    ],
    ids=["a container", "no quota", "a systemd unit in a slice", "a container under v1", "no quota under v1"],
)
def test_cpu_quotas_are_found_wherever_a_cgroup_keeps_them(tmp_path, membership, files, cores):
    files = {"cpu,cpuacct/cpu.cfs_period_us": "100000", "../../../proc/self/cgroup": membership} | files
    for name, text in files.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")

    assert list(cpu_quotas(tmp_path)) == cores
