"""The variables of launched ranks."""

from disttest.runner.sessions import rank_env


def test_ranks_are_numbered_within_their_node():
    own = [rank_env.own(rank, 4, 2, "/tmp/run/7") for rank in range(4)]
    assert [each["RANK"] + each["GROUP_RANK"] + each["LOCAL_RANK"] for each in own] == [
        "000",
        "101",
        "210",
        "311",
    ]


def test_a_manifest_can_set_the_address_but_not_the_world_size():
    env = {"MASTER_ADDR": "localhost", "WORLD_SIZE": "8"}
    shared = rank_env.shared(2, 1, env)
    assert "MASTER_ADDR" not in shared and shared["WORLD_SIZE"] == "2"
    assert rank_env.overwritten(env, 2, 1) == ["WORLD_SIZE"]


def test_the_port_is_the_manifests_only_where_rank_0_hosts_the_store():
    assert rank_env.overwritten({"MASTER_PORT": "1"}, 2, 1) == ["MASTER_PORT"]
    assert rank_env.overwritten({"MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "False"}, 2, 1) == []
