domain: Telecom
goal: Move a customer's broadband to their new home.
facts: # what the agent has on file; all fictional
  account number: 0457 2210
  plan: Fibre 300, at 49 dollars a month
  contract ends: 30 June
  moving fee: 60 dollars, waived with a new 12-month contract
guidelines:
  - Give no account details before the account number is confirmed.
  - State every charge before asking for consent.
stages:
  - name: Confirm the account
    description: Ask for the account number and the current address.
    failure_handling: After two wrong answers, offer to send a code by text message.
    terminate_conditions: The caller is not the account holder.
  - name: Take the new address
    description: Ask for the new address and the moving date, and read both back.
  - name: Explain the charges
    description: Explain the moving fee, how it can be waived, and the first bill.
    failure_handling: If the caller objects, offer to spread the fee over three bills.
  - name: Book the engineer
    description: Offer a morning or an afternoon visit. An adult must be at home.
    skip_conditions: The new home already has a fibre socket.
  - name: Sum up
    description: Read back the date, the address and the charges, and ask for consent.
