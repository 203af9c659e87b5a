"""Access tokens. Only a hash is stored; a token has 256 random bits, so a fast hash is enough."""

import hashlib
import re
import secrets
import typing

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.service.records import Scope, Token
from warptune.service.store.results import Store
from warptune.service.store.tables import tokens
from warptune.tuner.records import now

# Each may do all that those before it may.
SCOPES: tuple[Scope, ...] = typing.get_args(Scope)


def hashed(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def create(store: Store, name: str, scope: str) -> str:
    """The secret, which cannot be read back later."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise InputError(f"{quoted(name)} cannot name a token: use up to 64 letters, digits and _ . @ -")
    if scope not in SCOPES:
        raise InputError(f"There is no scope {quoted(scope)}; the scopes are {listing(SCOPES)}.")
    secret = f"wt_{secrets.token_urlsafe(32)}"
    with store.changing() as connection:
        if connection.scalar(sa.select(tokens.c.name).where(*_in_force(name))):
            raise InputError(f"A token named {name!r} exists; revoke it first, or choose another name.")
        connection.execute(
            sa.insert(tokens).values(hash=hashed(secret.encode()), name=name, scope=scope, created_at=now())
        )
    return secret


def revoke(store: Store, name: str) -> None:
    if name not in (names := [token.name for token in by_hash(store).values() if not token.revoked_at]):
        raise NotFoundError(f"There is no token {quoted(name)}; those in force are {listing(names)}.")
    with store.changing() as connection:
        connection.execute(sa.update(tokens).where(*_in_force(name)).values(revoked_at=now()))


def by_hash(store: Store) -> dict[str, Token]:
    """Oldest first, the revoked ones too."""
    with store.database.reading() as connection:
        rows = connection.execute(sa.select(tokens).order_by(tokens.c.created_at))
        return {row.hash: Token(row.name, row.scope, row.created_at, row.revoked_at) for row in rows}


def _in_force(name: str) -> list[sa.ColumnElement[bool]]:
    return [tokens.c.name == name, tokens.c.revoked_at.is_(None)]
