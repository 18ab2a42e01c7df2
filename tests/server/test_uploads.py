"""Policies that no job made: the store on each database, and the API's limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from pgengine import archive
from pgengine.errors import InvalidInput
from pgengine_server.store import Conflict, NotFound, blobs, checkpoints, retention, uploads
from pgengine_server.store.tables import core
from tests.engine.random_policies import cartpole_policy
from tests.server.calls import ok, problem
from tests.server.in_process import serving

INFO = {"step": 1}


def count(db, table):
    with db.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_uploads_are_stored_once_listed_pinned_and_deleted(database, monkeypatch):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 4)
    db, files = database.db, [b"the first file", b"the second", b"the third"]
    with ThreadPoolExecutor(4) as pool:
        (first,) = {each.id for each in pool.map(lambda _: uploads.create(db, files[0], INFO, "one"), range(4))}
    ids = [first, *(uploads.create(db, file, INFO).id for file in files[1:])]
    assert uploads.create(db, files[0], INFO, "another name").name == "one"
    assert [checkpoints.file(db, each) for each in ids] == files

    page = uploads.page(db, limit=2)
    rest = uploads.page(db, cursor=page.next_cursor)
    assert ([each.id for each in page.data + rest.data], rest.next_cursor) == (ids[::-1], None)
    with pytest.raises(InvalidInput, match="cursor"):
        uploads.page(db, cursor="9" * 18)

    with db.write() as connection:
        retention.pin(connection, first, "the shop")
    with pytest.raises(Conflict, match="the shop"):
        uploads.delete(db, first)
    with db.write() as connection:
        retention.unpin(connection, "the shop")
    for each in ids:
        uploads.delete(db, each)
    assert count(db, core.chunks) == 0
    with pytest.raises(NotFound):
        uploads.delete(db, first)


@pytest.mark.parametrize("event", ["crash", "deletion"])
def test_an_upload_is_whole_or_absent_whatever_comes_between_its_chunks(database, monkeypatch, event):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 4)
    db, file, writes = database.db, b"in four chunks", []
    write, earlier = db.write, uploads.create(db, file, INFO) if event == "deletion" else None

    def interrupted(**options):
        writes.append(options)
        if len(writes) == 4:
            uploads.delete(db, earlier.id) if earlier else 1 / 0
        return write(**options)

    monkeypatch.setattr(db, "write", interrupted)
    if earlier:
        assert checkpoints.file(db, uploads.create(db, file, INFO).id) == file
        return
    with pytest.raises(ZeroDivisionError):
        uploads.create(db, file, INFO)
    assert (uploads.page(db).data, count(db, core.chunks)) == ([], 2)
    monkeypatch.setattr(uploads, "_UPLOAD_SECONDS", -1)
    uploads.create(db, b"next", INFO)
    assert (count(db, core.checkpoints), count(db, core.chunks)) == (1, 1)


def test_the_api_refuses_what_is_too_large_a_language_model_or_without_its_worker(embedded, monkeypatch):
    db, policy = embedded.db, cartpole_policy()
    file = policy.to_bytes()
    with serving(embedded, max_policy_bytes=len(file)) as http:
        name = ok(http.post("/v1/policies", content=file), 201)["id"]
        for too_large in (file + b" ", iter([file, b" "])):
            problem(http.post("/v1/policies", content=too_large), 413)
        assert "inference worker" in problem(http.get(f"/v1/policies/{name}/onnx"), 503)["detail"]
        large = uploads.create(db, file + b" ", policy.info.model_dump(mode="json")).id
        assert "pgengine.export_onnx" in problem(http.get(f"/v1/policies/{large}/onnx"), 422)["detail"]

        recurrent = uploads.create(db, b"unread", cartpole_policy(cell="gru").info.model_dump(mode="json")).id
        assert [http.get(f"/v2/models/{each}/ready").status_code for each in (name, recurrent)] == [200, 409]

        words = archive.pack("language model", {}, {})
        assert "language model" in problem(http.post("/v1/policies", content=words), 422)["detail"]
        text = uploads.create(db, words, {"type": "text", "step": 0}).id
        assert f"{text}/model" in problem(http.get(f"/v1/policies/{text}/onnx"), 422)["detail"]
        assert f"{text}/model" in ok(http.get(f"/v2/models/{text}"), 422)["error"]

        monkeypatch.setattr(http.services.targets, "get", lambda _: 1 / 0)
        assert ok(http.get(f"/v2/models/{name}"), 500) == {"error": "the server failed; its log has the cause"}
