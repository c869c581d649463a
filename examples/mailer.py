"""Welcomes each new user once, from a topic that another team owns."""

import os
import smtplib
from contextlib import closing
from email.message import EmailMessage

from pydantic import BaseModel, Field

from onceward import App, Context, Failure, Refuse, SourceRecord

SMTP_SERVER = os.environ.get("SMTP_SERVER", "127.0.0.1:8025")
DOMAIN = "shop.example"

app = App("mailer", source=os.environ.get("USERS_TOPIC", "users"))


class User(BaseModel):
    name: str
    email: str = Field(pattern=r"^[A-Za-z0-9._+'-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+$")


@app.decode
def decode(record: SourceRecord) -> dict | None:
    event = record.json()
    if event["type"] != "signed_up":
        return None
    # One id for each user, so even an event that was published twice sends one mail.
    return record.command(f"user-{event['id']}", "welcome", event["user"], command_id="welcome")


# Only a failure marked `not_executed` is retried. Ten in a row pause the kind, so an outage burns nothing.
@app.command("welcome", retries=50, concurrency=8, on_doubt="continue")
def welcome(ctx: Context, user: User) -> None:
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = f"hello@{DOMAIN}", user.email, "Welcome"
    # SMTP cannot be asked what became of a mail. This finds it in the server's log, for `onceward resolve`.
    mail["Message-ID"] = f"<{ctx.idempotency_key}@{DOMAIN}>"
    mail.set_content(f"Hello {user.name}, and welcome.")

    with closing(smtplib.SMTP(local_hostname=DOMAIN, timeout=20)) as smtp:
        try:
            smtp.connect(SMTP_SERVER)
            smtp.ehlo_or_helo_if_needed()
        except OSError as error:
            raise Failure("not_executed", error) from error
        try:
            smtp.send_message(mail)
        except smtplib.SMTPRecipientsRefused as error:
            if error.recipients[user.email][0] >= 500:
                raise Refuse("NO_SUCH_ADDRESS", "The mail server will not deliver to that address.") from error
            raise Failure("not_executed", error) from error
        except (smtplib.SMTPSenderRefused, smtplib.SMTPDataError) as error:
            # The server said no, so the mail did not go.
            raise Failure("not_executed", error) from error
        except OSError as error:
            # The line went dead, perhaps after the server took the mail: the command is in doubt.
            raise Failure("unknown", error) from error
