"""The first format."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
CREATE TABLE runs (
    id INTEGER NOT NULL PRIMARY KEY,
    name TEXT NOT NULL,
    started_at TEXT NOT NULL,
    finished BOOLEAN NOT NULL,
    pruned BOOLEAN NOT NULL,
    settings JSON NOT NULL,
    metric TEXT NOT NULL,
    higher_is_better BOOLEAN NOT NULL,
    architecture TEXT NOT NULL,
    validation TEXT NOT NULL,
    initial_model TEXT NOT NULL,
    frozen TEXT,
    initial_score DOUBLE NOT NULL,
    arrays BLOB NOT NULL,
    digest TEXT NOT NULL,
    UNIQUE (name)
);
CREATE TABLE clients (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    examples INTEGER,
    confirmed BOOLEAN NOT NULL,
    PRIMARY KEY (run_id, position)
);
CREATE TABLE rounds (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    number INTEGER NOT NULL,
    start_model TEXT NOT NULL,
    end_model TEXT NOT NULL,
    start_score DOUBLE NOT NULL,
    full_score DOUBLE NOT NULL,
    end_score DOUBLE NOT NULL,
    arrays BLOB NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (run_id, number)
);
CREATE TABLE updates (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    declared INTEGER,
    weight INTEGER NOT NULL,
    tensors TEXT,
    arrays BLOB,
    PRIMARY KEY (run_id, round, position),
    FOREIGN KEY (run_id, round) REFERENCES rounds (run_id, number),
    FOREIGN KEY (run_id, position) REFERENCES clients (run_id, position)
);
CREATE TABLE evaluations (
    id INTEGER NOT NULL PRIMARY KEY,
    run_id INTEGER NOT NULL,
    round INTEGER NOT NULL,
    mode TEXT NOT NULL,
    error_bound DOUBLE NOT NULL,
    arrays BLOB NOT NULL,
    digest TEXT NOT NULL,
    FOREIGN KEY (run_id, round) REFERENCES rounds (run_id, number)
);
CREATE INDEX ix_evaluations_run_id ON evaluations (run_id);
CREATE TABLE scores (
    evaluation_id INTEGER NOT NULL REFERENCES evaluations (id),
    coalition TEXT NOT NULL,
    score DOUBLE NOT NULL,
    PRIMARY KEY (evaluation_id, coalition)
) WITHOUT ROWID;
CREATE TABLE chunks (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    digest TEXT NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (run_id, digest, position)
);
CREATE TABLE results (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    client TEXT NOT NULL,
    lower DOUBLE NOT NULL,
    upper DOUBLE NOT NULL,
    midpoint DOUBLE NOT NULL,
    gain DOUBLE,
    share DOUBLE NOT NULL,
    flags TEXT NOT NULL,
    estimated BOOLEAN NOT NULL,
    PRIMARY KEY (run_id, client)
)
"""

VIEWS = """
CREATE VIEW contributions AS
SELECT run_id, runs.name AS run, client, lower, upper, midpoint, gain, share, flags, estimated
FROM results JOIN runs ON runs.id = run_id;

CREATE VIEW learning_curve AS
SELECT run_id, runs.name AS run, number AS round, metric, start_score, end_score
FROM rounds JOIN runs ON runs.id = run_id;

CREATE VIEW deliveries AS
SELECT updates.run_id, runs.name AS run, round, clients.name AS client, status, reason,
    declared, weight, tensors AS digest
FROM updates JOIN clients USING (run_id, position) JOIN runs ON runs.id = updates.run_id;

CREATE VIEW utilities AS
WITH scored AS (
    SELECT run_id, number AS round, '(none)' AS coalition, start_score AS score, 0.0 AS error_bound
    FROM rounds
    UNION ALL
    SELECT run_id, round, group_concat(client, '+'), full_score, 0.0
    FROM (
        SELECT updates.run_id, round, clients.name AS client, full_score
        FROM updates JOIN clients USING (run_id, position)
        JOIN rounds ON rounds.run_id = updates.run_id AND number = round
        WHERE status = 'accepted' ORDER BY position
    ) GROUP BY run_id, round
    UNION ALL
    SELECT run_id, round, (
        SELECT group_concat(name, '+') FROM (
            SELECT name FROM clients
            WHERE clients.run_id = evaluations.run_id AND substr(coalition, position + 1, 1) = '1'
            ORDER BY position
        )
    ), score, error_bound
    FROM evaluations JOIN scores ON evaluation_id = evaluations.id
)
SELECT run_id, runs.name AS run, round, coalition, score,
    CASE WHEN higher_is_better THEN score ELSE 1 - score / initial_score END AS utility,
    error_bound
FROM scored JOIN runs ON runs.id = run_id
"""


def upgrade() -> None:
    for statement in f"{TABLES};{VIEWS}".split(";"):
        op.execute(statement)
